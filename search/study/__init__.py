"""A study: its folder and ledger, and the stages that fill them."""
