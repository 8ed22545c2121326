from noisydt.cli import main

main()
