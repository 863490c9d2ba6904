from spicegym.cli import main

main()
