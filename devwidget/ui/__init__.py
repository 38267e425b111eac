"""The magic, the panel and the JupyterLab comm: thin views of one status and one switch."""
