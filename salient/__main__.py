from salient.cli.main import main

main()
