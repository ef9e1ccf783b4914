from tests.serve.inbox_browser import browser, shop, url, visit

__all__ = ["browser", "shop", "url", "visit"]
