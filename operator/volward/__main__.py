from volward.cli import main

main()
