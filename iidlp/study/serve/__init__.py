"""A live study over HTTP: the respondents' and the researcher's pages, and their API."""
