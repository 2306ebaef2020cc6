"""Job and node transition tables, and the folds that apply them. No I/O."""
