"""Just enough of the protocol to see exactly what crosses the wire."""


class Error(bytes):
    pass


class Push(list):
    pass


def encode(command):
    words = [word if isinstance(word, bytes) else str(word).encode() for word in command]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


def read(stream):
    line = stream.readline()
    if not line:
        raise EOFError
    kind, rest = line[:1], line[1:-2]
    if kind == b"_" or (kind in b"$*" and rest == b"-1"):
        return None
    if kind in b"$=":
        return stream.read(int(rest) + 2)[4 if kind == b"=" else 0 : -2]
    if kind == b"%":
        return {read(stream): read(stream) for _ in range(int(rest))}
    if kind in b"*>":
        return (list if kind == b"*" else Push)(read(stream) for _ in range(int(rest)))
    return {b"+": bytes, b"-": Error, b":": int}[kind](rest)
