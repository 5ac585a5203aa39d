from pydantic import Field

from agent_core.settings import Section


class BrowserSettings(Section):
    max_browsers: int = Field(3, ge=2)  # a person has one, and so never all
    browser_memory_mb: int = Field(1024, ge=512)
    browser_idle_seconds: float = Field(300, gt=0, le=3600)
