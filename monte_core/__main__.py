from monte_core.cli import main

main()
