"""What the console and the portal share: sign-ins, forms, formats, charts and one style sheet."""

from tillbook.web.kit.formats import link
from tillbook.web.kit.forms import Field, Form
from tillbook.web.kit.rendering import go_to
from tillbook.web.kit.site import Pages
from tillbook.web.kit.visit import Visit

__all__ = ["Field", "Form", "Pages", "Visit", "go_to", "link"]
