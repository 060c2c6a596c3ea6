from facereduce.cli import main

main()
