"""Takes credentials out of text on its way to a log or a collector. Libraries' errors quote URLs freely."""

import re

_CREDENTIALS = re.compile(
    r"""
      (?P<kept>
          /(?:media|links)/(?=[\w.~%=-]{24})
        | \b(?:X-Amz-(?:Signature|Credential|Security-Token)|Signature|AWSAccessKeyId|\w*token|\w*password)=
        | \b(?:Bearer|Basic)\ (?=[^\s"']{16})
      ) [^\s&"']+
    | (?P<user>://[^\s:/@]*:) [^\s/]+ (?=@)
    | \beyJ[\w-]+\.[\w-]+\.[\w-]*
    """,
    re.VERBOSE | re.IGNORECASE,
)


def redact(text: str) -> str:
    return _CREDENTIALS.sub(r"\g<kept>\g<user>REDACTED", text)
