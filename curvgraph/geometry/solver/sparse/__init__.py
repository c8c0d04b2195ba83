"""Transport on any sparse graph, where each edge's problem lies on its ends' neighbours alone."""
