"""The Slack app, as a manifest to paste."""

import json

APPS = "https://api.slack.com/apps"
COMMAND = "/miniclaw"
BOT_TOKEN_FIX = (
    f"Set SLACK_BOT_TOKEN to the xoxb- token under OAuth & Permissions in your app at {APPS}"
)
APP_TOKEN_FIX = (
    "Set SLACK_APP_TOKEN to an xapp- token with connections:write, made under "
    f"Basic Information, App-Level Tokens in your app at {APPS}"
)
SIGNING_SECRET_FIX = (
    f"Set SLACK_SIGNING_SECRET to the Signing Secret under Basic Information in your app at {APPS}"
)
SCOPES = (
    "app_mentions:read",
    "channels:history",
    "channels:read",
    "chat:write",
    "commands",
    "files:read",
    "files:write",
    "groups:history",
    "groups:read",
    "im:history",
    "im:read",
    "im:write",
    "mpim:history",
    "mpim:read",
    "reactions:write",
    "users:read",
)
EVENTS = (
    "app_mention",
    "member_joined_channel",
    "member_left_channel",
    "message.channels",
    "message.groups",
    "message.im",
    "message.mpim",
)

MANIFEST = json.dumps(
    {
        "display_information": {"name": "MiniClaw", "description": "A Claude assistant to share"},
        "features": {
            "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
            "bot_user": {"display_name": "MiniClaw", "always_online": True},
            "slash_commands": [
                {
                    "command": COMMAND,
                    "description": "Run a command or ask a question",
                    "usage_hint": "help",
                    "should_escape": True,
                }
            ],
        },
        "oauth_config": {"scopes": {"bot": SCOPES}},
        "settings": {
            "event_subscriptions": {"bot_events": EVENTS},
            "interactivity": {"is_enabled": True},
            "socket_mode_enabled": True,
        },
    },
    indent=2,
)
