from riskfit.cli import main

main()
