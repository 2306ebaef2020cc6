from jobtrail.cli.main import main

main()
