"""One file per architecture; `registry` finds and builds them."""
