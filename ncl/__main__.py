from ncl.cli import main

main()
