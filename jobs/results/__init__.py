"""Face rows, what people have decided about them, and the photos behind them."""
