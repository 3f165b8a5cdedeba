"""``python -m standwise``."""

from standwise.cli import main

if __name__ == "__main__":
    main()
