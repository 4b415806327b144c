"""Before a study is fielded: a fixed efficient design, and how precise its estimates will be."""
