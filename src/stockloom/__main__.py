from stockloom.cli import main

main()
