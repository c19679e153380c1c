from prederr.cli.main import main

main()
