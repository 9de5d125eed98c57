"""Users' classes whose fields are the entries of a dict."""
