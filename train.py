"""The same as `moa-train`."""

from moa_lightning.cli.train import main

if __name__ == "__main__":
    main()
