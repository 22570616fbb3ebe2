from cliste_cli.commands.app import main

main()
