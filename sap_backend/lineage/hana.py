"""Teaches sqlglot enough of HANA's SQL to parse it, and to say which text each expression came from."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from sqlglot import exp
from sqlglot.errors import TokenError
from sqlglot.parser import Parser
from sqlglot.tokenizer_core import Token, TokenType
from sqlglot.tokens import Tokenizer

MAX_SQL_LENGTH = 300_000
"""Characters of one SQL text that are read."""

VARIABLE = ":"
"""What the name of a parameter or variable starts with once it is one token."""

# sqlglot backtracks, which nested brackets can make exponential.
_MOVES_PER_TOKEN = 50
_WORD = re.compile(r"[^\W\d]\w*")
_TABLE_READERS = re.compile(
    "HIERARCHY(_(ANCESTORS|DESCENDANTS|SIBLINGS|LEVELED|SPANTREE|TEMPORAL)(_AGGREGATE)?)?|JSON_TABLE|XMLTABLE"
    "|APPLY_FILTER|MAP_MERGE|MAP_REDUCE|CE_(COLUMN_TABLE|(JOIN|OLAP|CALC)_VIEW)",
    re.IGNORECASE,
)
_CARDINALITY = {"MANY", "ONE", "EXACT", "TO"}
_REGEX_FUNCTIONS = ("LOCATE", "OCCURRENCES", "REPLACE", "SUBSTR", "SUBSTRING")
_REGEX_KEYWORDS = {",", "START", "AFTER", "FLAG", "IN", "WITH", "FROM", "OCCURRENCE", "GROUP", "ALL"}
_SPECIAL_FUNCTIONS = ("CAST", "EXTRACT", "TRIM", "SUBSTRING")

_Parsed = TypeVar("_Parsed", bound=exp.Expr | None)


class UnreadableSqlError(Exception):
    """Its message completes "The SQL ..." and holds none of the text."""


class _Tokenizer(Tokenizer):
    # A command would swallow the rest of its statement as one string.
    COMMANDS: ClassVar[set[TokenType]] = set()
    VAR_SINGLE_TOKENS: ClassVar[set[str]] = {"$", "#"}
    NESTED_COMMENTS = False
    KEYWORDS: ClassVar[dict[str, TokenType]] = {
        **Tokenizer.KEYWORDS,
        "LIKE_REGEXPR": TokenType.RLIKE,
        "MINUS": TokenType.EXCEPT,
        "TOP": TokenType.TOP,
    }


class _Parser(Parser):
    # Every function stays an anonymous call, because HANA's arguments differ from other dialects'.
    FUNCTIONS: ClassVar[dict[str, Callable[..., Any]]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Callable[..., Any]]] = {
        **{name: Parser.FUNCTION_PARSERS[name] for name in _SPECIAL_FUNCTIONS},
        **{f"{name}_REGEXPR": lambda self: self.parse_regex_arguments() for name in _REGEX_FUNCTIONS},
    }
    moves_left = 0

    def parse_regex_arguments(self) -> exp.Expr:
        arguments = []
        while self._curr and self._curr.token_type != TokenType.R_PAREN:
            if word(self._curr) in _REGEX_KEYWORDS:
                self._advance()
            elif argument := self._parse_bitwise():
                arguments.append(argument)
            else:
                self.raise_error("Expected an argument")
        return exp.Anonymous(this="REGEXPR", expressions=arguments)

    def _advance(self, times: int = 1) -> None:
        self.moves_left -= 1
        if self.moves_left < 0:
            raise UnreadableSqlError("is too intricate")
        super()._advance(times)

    def _warn_unsupported(self) -> None:
        # sqlglot would log the text.
        raise UnreadableSqlError("is not a query")

    def _parse_disjunction(self) -> exp.Expr | None:
        return self._spanned(self._index, super()._parse_disjunction())

    def _parse_function(self, *args: Any, **kwargs: Any) -> exp.Expr | None:
        return self._spanned(self._index, super()._parse_function(*args, **kwargs))

    def _parse_select(self, *args: Any, **kwargs: Any) -> exp.Expr | None:
        return self._spanned(self._index, super()._parse_select(*args, **kwargs))

    def _spanned(self, first: int, node: _Parsed) -> _Parsed:
        if node is not None and self._index > first:
            node.meta["span"] = (self._tokens[first].start, self._tokens[self._index - 1].end)
        return node


def word(token: Token) -> str:
    """A keyword or symbol in upper case; "" for a string or a quoted name, whatever it holds."""
    quoted = token.token_type in (TokenType.STRING, TokenType.NATIONAL_STRING, TokenType.IDENTIFIER)
    return "" if quoted else token.text.upper()


def is_name(token: Token) -> bool:
    return token.token_type == TokenType.IDENTIFIER or bool(_WORD.match(word(token)))


def generates_rows(function: str) -> bool:
    """Whether a call in FROM is a table function of HANA's that reads only its arguments."""
    return function.upper().startswith("SERIES_GENERATE_") or function.upper() == "UNNEST"


def reads_tables(function: str) -> bool:
    """Whether a call is a table function of HANA's that takes its sources in a syntax of its own."""
    return bool(_TABLE_READERS.fullmatch(function))


def span_of(node: exp.Expr) -> tuple[int, int] | None:
    """The offsets of the node's first and last character."""
    if isinstance(node, exp.Column):
        first, last = node.parts[0].meta, node.parts[-1].meta
        return (first["start"], last["end"]) if "start" in first and "end" in last else None
    span: tuple[int, int] | None = node.meta.get("span")
    return span


def tokenize(sql: str) -> list[Token]:
    """Tokens without comments, and without the HANA syntax that has no bearing on lineage.

    Raises UnreadableSqlError.
    """
    if len(sql) > MAX_SQL_LENGTH:
        raise UnreadableSqlError(f"is longer than {MAX_SQL_LENGTH:,} characters")
    try:
        raw = _Tokenizer().tokenize(sql)
    except TokenError as error:
        raise UnreadableSqlError("has an unclosed quote or comment") from error
    words = [*map(word, raw), "", ""]
    tokens: list[Token] = []
    at = 0
    while at < len(raw):
        token, current, following = raw[at], words[at], words[at + 1]
        token.comments = []
        at += 1
        if current == "WITH" and following == "HINT" and words[at + 1] == "(":
            at = after_brackets(words, at + 1)
            continue
        if (current, following) == ("PLACEHOLDER", ".") or token.token_type == TokenType.HINT:
            at += current == "PLACEHOLDER"
            continue
        if current == "FLAG" and len(tokens) > 1 and tokens[-2].token_type == TokenType.RLIKE:
            at += 1
            continue
        if current == "JOIN":
            while tokens and word(tokens[-1]) in _CARDINALITY:
                tokens.pop()
        elif current == ":" and len(tokens) > 1 and word(tokens[-2]) in ("(", ",") and _is_label(tokens[-1]):
            token.token_type = TokenType.FARROW
        elif current == ":" and at < len(raw) and is_name(raw[at]):
            name = VARIABLE + raw[at].text
            token = Token(TokenType.IDENTIFIER, name, token.line, token.col, token.start, raw[at].end)
            at += 1
        tokens.append(token)
    return tokens


def _is_label(token: Token) -> bool:
    """Whether this can be the `P` of `VIEW(P: 1)`, unlike the `SELECT` of `(SELECT :P`."""
    return token.token_type in (TokenType.VAR, TokenType.IDENTIFIER, *Parser.TYPE_TOKENS)


def after_brackets(words: list[str], opening: int) -> int:
    depth = 0
    for at in range(opening, len(words)):
        depth += (words[at] == "(") - (words[at] == ")")
        if depth == 0:
            return at + 1
    return len(words)


def parse(tokens: list[Token], sql: str) -> exp.Expr:
    """One query or expression. Raises UnreadableSqlError."""
    parser = _Parser()
    parser.moves_left = _MOVES_PER_TOKEN * (len(tokens) + 1)
    is_query = bool(tokens) and word(tokens[0]) in ("SELECT", "WITH", "(")
    try:
        trees = parser.parse(tokens, sql) if is_query else parser.parse_into(exp.Condition, tokens, sql)
    except UnreadableSqlError:
        raise
    except Exception as error:  # On odd input sqlglot raises more than its own errors.
        raise UnreadableSqlError("could not be parsed") from error
    if len(trees) != 1 or trees[0] is None:
        raise UnreadableSqlError("is not one statement")
    return trees[0]
