"""The page and the HTTP API.

Pages are rendered here, and change nothing. Their script sends each form to the API, and keeps them up to date by
fetching them again. To add a page, add its function to `pages.ROUTES`, its template, and its entry in `base.html`.
"""
