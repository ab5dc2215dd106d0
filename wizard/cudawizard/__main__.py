from cudawizard.launch import main

raise SystemExit(main())
