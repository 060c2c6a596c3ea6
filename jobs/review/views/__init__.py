"""Each view reads the request, asks the library, and fills a template."""
