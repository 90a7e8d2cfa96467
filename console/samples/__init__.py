"""The raw windows that orders have fetched: keeping, labelling and exporting them."""
