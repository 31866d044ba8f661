from irgraph.cli import main

main()
