# No external logger. Every run writes metrics.csv and curves.png regardless.
{}
