from mdc_lightning.cli import main

main()
