from hloscope.cli import main

main()
