from foreplan.cli import main

main()
