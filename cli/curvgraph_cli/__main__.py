from curvgraph_cli.main import main

raise SystemExit(main())
