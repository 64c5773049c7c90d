"""From bars to what models learn from: factors, labels, the panel and its windows."""
