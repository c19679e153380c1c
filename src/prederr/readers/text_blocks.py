"""Split a text stream into UTF-8 blocks of whole lines or whole records."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import chain, repeat, takewhile
from typing import BinaryIO

import numpy as np
import polars as pl

from prederr import limits
from prederr.errors import PrederrError
from prederr.readers.base import LocationFormatter

type StreamOpener = Callable[[], AbstractContextManager[BinaryIO]]

MAX_ASCII = 0x7F
# A slice of this size stays in the CPU cache while it is compared and counted.
_COUNT_SLICE_BYTES = 1 << 19

_FIELD_PATTERN = rb'(?:"(?:[^"]|"")*+"|[^",;\t| ]*+)'
_VALID_QUOTING = re.compile(rb"%s(?:[,;\t| ]%s)*+\r?" % (_FIELD_PATTERN, _FIELD_PATTERN))


def iter_line_blocks(name: str, open_stream: StreamOpener, encoding: str) -> Iterator[bytes]:
    """Yield the stream as UTF-8 blocks in which every line ends in LF or CRLF.

    Raise PrederrError at `name` if a line exceeds the length limit.
    """
    partial_line = b""
    with open_stream() as stream:
        for chunk_index, chunk in enumerate(_iter_utf8_chunks(name, stream, encoding)):
            if chunk_index == 0:
                chunk = chunk.removeprefix(codecs.BOM_UTF8)
            # A CR in the last byte may be the first half of a CRLF.
            end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
            if len(partial_line) + len(chunk) > limits.MAX_LINE_BYTES:
                line_break = re.search(b"[\r\n]", chunk)
                line_length = len(partial_line) + (line_break.start() if line_break else len(chunk))
                if line_length > limits.MAX_LINE_BYTES:
                    message = (
                        f"A line is longer than the limit of {limits.MAX_LINE_BYTES >> 20} MiB."
                    )
                    raise PrederrError(message, "Write one row per line.", name)
            if end:
                yield _normalize_line_endings(b"".join((partial_line, memoryview(chunk)[:end])))
            partial_line = chunk[end:] if end else partial_line + chunk
    if partial_line:
        yield _normalize_line_endings(partial_line + b"\n")


def iter_record_blocks(line_blocks: Iterable[bytes], separator: str) -> Iterator[bytes]:
    """Yield `line_blocks`, merging each block that ends inside a quoted field with the next."""
    opening_quote = rb'(?:^|%s) *"' % re.escape(separator.encode())
    quoted_field = re.compile(opening_quote + rb'(?:[^"]++|"")*+("?)', re.MULTILINE)
    buffer = b""
    for block in line_blocks:
        buffer += block
        if _may_end_in_quotes(buffer, separator) and len(buffer) <= limits.MAX_LINE_BYTES:
            closing_quotes = quoted_field.findall(buffer)
            if closing_quotes and not closing_quotes[-1]:
                continue
        if buffer:
            yield buffer
        buffer = b""
    if buffer:
        yield buffer


def _may_end_in_quotes(block: bytes, separator: str) -> bool:
    """Return whether `block` has an odd number of quotes, or its last quote can open a field."""
    quote_index = block.rfind(b'"')
    if quote_index < 0:
        return False
    # Parity alone is not enough, because a literal quote as in 5" changes it.
    previous_byte = block[max(quote_index - 1, 0) : quote_index]
    can_open_field = previous_byte in (b"", b"\n", b" ", separator.encode())
    return can_open_field or count_byte(block, '"') % 2 == 1


def split_lines(block: bytes) -> pl.Series:
    """Return the lines of `block`. This is the only caller of polars' unstable `read_lines`."""
    # A leading blank line stops polars from mistaking the text for compressed data.
    return pl.read_lines(b"\n" + block).to_series().slice(1)


def count_byte(block: bytes, character: str) -> int:
    """Count the ASCII `character` in `block`, faster than `bytes.count` and without the GIL."""
    octets = np.frombuffer(block, np.uint8)
    slices = np.split(octets, range(_COUNT_SLICE_BYTES, len(octets), _COUNT_SLICE_BYTES))
    return sum(int(np.count_nonzero(part == ord(character))) for part in slices)


def find_max_byte(block: bytes) -> int:
    """Return the largest byte of `block`, or 0. Unlike `bytes.isascii`, it releases the GIL."""
    return int(np.frombuffer(block, np.uint8).max(initial=0))


def decode_utf8(block: bytes, format_location: LocationFormatter) -> str:
    """Decode `block`; raise PrederrError at the first line that is not valid UTF-8."""
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        line_index = block.count(b"\n", 0, error.start)
        raise make_encoding_error(format_location(line_index), "UTF-8") from None


def make_encoding_error(location: str, encoding: str) -> PrederrError:
    """Return the error for bytes at `location` that are not text in `encoding`."""
    hint = (
        "Specify the encoding: --encoding cp1252 (Excel on Windows), --encoding utf-16 "
        "(Excel's Unicode text, PowerShell), utf-16-le, latin-1 or mac-roman. "
        "Or save the file as CSV UTF-8."
    )
    return PrederrError(f"The file is not valid {encoding} text.", hint, location)


def _iter_utf8_chunks(name: str, stream: BinaryIO, encoding: str) -> Iterator[bytes]:
    """Yield `stream` in chunks, transcoded from `encoding` to UTF-8. Errors refer to `name`."""
    # The first chunk is small, because header and decimal separator detection also read it.
    sizes = chain([limits.BLOCK_BYTES // 32], repeat(limits.BLOCK_BYTES))
    chunks = takewhile(len, map(stream.read, sizes))
    if encoding == "utf-8":
        yield from chunks
        return
    first_chunk = next(chunks, b"")
    if first_chunk.startswith(codecs.BOM_UTF8) and encoding != "utf-8-sig":
        message = f"The file has a UTF-8 byte order mark, but --encoding is {encoding}."
        raise PrederrError(message, "Omit --encoding, and save all files as UTF-8.", name)
    try:
        for text in codecs.iterdecode(chain([first_chunk], chunks), encoding):
            yield text.encode()
    except UnicodeError:
        raise make_encoding_error(name, encoding) from None


def normalize_quotes(block: bytes) -> bytes:
    """Return a `block` of delimited text with quotes escaped by doubling."""
    if b"\\" in block and b'\\"' in block:
        return b"\n".join(map(_convert_backslash_quotes, block.split(b"\n")))
    return block


def _convert_backslash_quotes(line: bytes) -> bytes:
    r"""Replace R's \" with "" in `line`, if only that makes its quoting valid.

    The condition preserves a field that ends in a backslash, such as "C:\".
    """
    converted = line.replace(b'\\"', b'""')
    if converted == line or _VALID_QUOTING.fullmatch(line):
        return line
    return converted if _VALID_QUOTING.fullmatch(converted) else line


def _normalize_line_endings(block: bytes) -> bytes:
    """Convert all line endings of `block` to LF if any of them is a bare CR."""
    if b"\r" in block:
        octets = np.frombuffer(block, np.uint8)
        is_bare_cr = (octets[:-1] == ord("\r")) & (octets[1:] != ord("\n"))
        if block.endswith(b"\r") or is_bare_cr.any():
            return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return block
