from rfwarden.cli.main import main

main()
