"""Plot sheets, tree sheets and stand layers, as people keep them."""
