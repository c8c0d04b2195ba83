"""Transport on any sparse graph, where an edge's problem involves only its ends' neighbours."""
