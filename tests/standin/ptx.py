"""Translating PTX to C. It knows only the instructions that our kernels have compiled to."""

import re

_SPECIAL = {"%tid.x": "tid", "%laneid": "lane", "global_smem": "0"}
_SPECIAL |= {f"%{n}.{a}": f"{n}[{i}]" for n in ("ctaid", "nctaid") for i, a in enumerate("xyz")}
_FLOATS = {"f32": "F", "f16": "H", "bf16": "B"}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|"}
_OPERATORS |= {"xor": "^", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class Translation:
    """`body` has the C for one thread, which returns at each barrier and resumes there."""

    def __init__(self, ptx):
        self.registers, self.pauses, self.labels = {}, 0, set()
        self.threads = int(re.search(r"\.(?:req|max)ntid (\d+)", ptx)[1])
        body = re.sub(r"//.*|\.(loc|file|pragma)\s.*", "", ptx[ptx.index(".entry") :])
        body = body[body.index("{") + 1 :].partition(".section")[0]
        lines = []
        for statement in re.sub(r"(\$\w+):", r"\1:;", body).split(";"):
            text = statement.strip("{} \n\t") + ("}" if self._is_open(statement) else "")
            if text and not text.startswith("."):
                lines.append(self._statement(" ".join(text.split())))
        resume = "".join(f"case {n}: goto P{n};" for n in range(1, self.pauses + 1))
        self.body = "\n".join([f"switch (t->place) {{{resume}}}", *lines, "t->state = DONE;"])

    @staticmethod
    def _is_open(statement):
        text = statement.strip("{} \n\t")
        return text.count("{") > text.count("}")

    def _statement(self, text):
        if text.endswith(":"):
            self.labels.add(text[:-1])
            return text.replace("$", "L") + ";"
        guard, name, rest = re.fullmatch(r"(@\S+ )?(\S+) ?(.*)", text).groups()
        operands = [each.strip() for each in re.findall(r"\{[^}]*\}|\[[^]]*\]|[^,\s][^,]*", rest)]
        code = self._instruction(re.sub(r"::\w+", "", name).split("."), operands)
        if guard:
            code = f"if ({'!' * ('!' in guard)}{self._raw(guard.strip('@! '))}) {{ {code} }}"
        return f"{{ {code} }}"

    def _raw(self, text):
        text = text.strip("{}[] ")
        if "+" in text:
            return "({} + {})".format(*map(self._raw, text.split("+")))
        if text in _SPECIAL:
            return _SPECIAL[text]
        if match := re.fullmatch(r"\w+_param_(\d+)", text):
            return f"params[{match[1]}]"
        if re.fullmatch(r"0[fF][0-9A-Fa-f]{8}", text):
            return f"0x{text[2:]}ull"
        if re.fullmatch(r"-?(0x[0-9a-fA-F]+|\d+)U?", text):
            return f"{int(text.rstrip('U'), 0) % 2**64}ull"
        return f"r[{self.registers.setdefault(text, len(self.registers))}]"

    def _read(self, text, kind, flushes=False):
        if kind in _FLOATS:
            return f"{'Z' * flushes}({_FLOATS[kind]}({self._raw(text)}))"
        if kind == "pred":
            return f"({'!' * (1 if text[0] == '!' else 2)}{self._raw(text.lstrip('!'))})"
        return f"({kind[0].replace('b', 'u')}64)({kind.replace('b', 'u')}){self._raw(text)}"

    def _write(self, text, kind, value, flushes=False):
        if kind in _FLOATS:
            return f"{self._raw(text)} = B{_FLOATS[kind]}({'Z' * flushes}({value}));"
        return f"{self._raw(text)} = {'1 &' if kind == 'pred' else f'(u{kind[1:]})'}({value});"

    def _pause(self, state, *given):
        self.pauses += 1
        kept = "".join(f"t->given[{n}] = {each};" for n, each in enumerate(given))
        return f"{kept} t->place = {self.pauses}; t->state = {state}; return; P{self.pauses}:;"

    def _memory(self, words, address, size):
        if "shared" in words:
            return f"(shared + (u32){self._raw(address)})"
        return (
            f"&{self._raw(address)}"
            if "param" in words
            else f"global({self._raw(address)}, {size}, {int(words[0] != 'ld')})"
        )

    def _instruction(self, words, operands):
        name, kind, flushes = words[0], words[-1], "ftz" in words
        listed = [each.strip("{}").split(",") for each in operands]
        if name == "ret":
            return "t->state = DONE; return;"
        if name == "bra":
            turn = "t->turns++;" if operands[0] in self.labels else ""
            return f"{turn} goto {operands[0].replace('$', 'L')};"
        if name in ("bar", "barrier"):
            return self._pause("AT_WARP" if "warp" in words else "AT_BLOCK")
        if name in ("ld", "st"):
            values, address = (listed[0], operands[1]) if name == "ld" else (listed[1], operands[0])
            cell = ("s" if kind[0] == "s" else "u") + kind[1:]
            place = self._memory(words, address, len(values) * int(kind[1:]) // 8)
            form = "{0} = p[{1}];" if name == "ld" else "p[{1}] = {0};"
            moves = (form.format(self._raw(each), n) for n, each in enumerate(values))
            return f"{cell}* p = ({cell}*){place};" + "".join(moves)
        if name in ("ldmatrix", "stmatrix"):
            values, address = (
                (listed[0], operands[1]) if name[0] == "l" else (listed[1], operands[0])
            )
            code = self._pause("AT_WARP", self._raw(address))
            for n, each in enumerate(map(self._raw, values)):
                places = [("lane / 4", f"lane % 4 * 2 + {half}") for half in (0, 1)]
                low, high = (
                    f"((u16*)(shared + (u32)lanes[{8 * n} + {row}][0]))[{column}]"
                    for row, column in (p[::-1] if "trans" in words else p for p in places)
                )
                load, store = (
                    f"{each} = {low} | (u32){high} << 16;",
                    f"{low} = {each}; {high} = {each} >> 16;",
                )
                code += load if name[0] == "l" else store
            return code + self._pause("AT_WARP")
        if name == "mov":
            bits = 1 if kind == "pred" else int(kind[1:])
            into, size = listed[0], bits // len(listed[1])
            parts = [
                f"field({self._raw(e)}, 0, {size}, 0) << {n * size}"
                for n, e in enumerate(listed[1])
            ]
            size = bits // len(into)
            moves = (
                f"{self._raw(e)} = field(v, {n * size}, {size}, 0);" for n, e in enumerate(into)
            )
            return f"u64 v = {' | '.join(parts)};" + "".join(moves)
        if name == "cvt":
            target = words[-2]
            values = [self._read(each, kind, flushes) for each in operands[1:]]
            if target.endswith("x2"):
                high, low = (f"B{_FLOATS[target[:-2]]}({each})" for each in values)
                return f"{self._raw(operands[0])} = {high} << 16 | {low};"
            if target[0] == "s":
                return f"{self._raw(operands[0])} = ({target}){values[0]};"
            return self._write(operands[0], target, values[0], flushes)
        if name == "shfl":
            other = {"bfly": "lane ^ {}", "idx": "{} & 31"}[words[2]].format(self._raw(operands[2]))
            pause = self._pause("AT_WARP", self._raw(operands[1]))
            return pause + self._write(operands[0].partition("|")[0], kind, f"lanes[{other}][0]")
        if name == "redux":
            merged = {"max": "v > w ? v : w", "min": "v < w ? v : w", "add": "v + w"}[words[2]]
            loop = f"for (int i = 1; i < 32; i++) {{ {kind} w = lanes[i][0]; v = {merged}; }}"
            pause = self._pause("AT_WARP", self._raw(operands[1]))
            return f"{pause} {kind} v = lanes[0][0]; {loop}" + self._write(operands[0], kind, "v")
        if name in ("atom", "red"):
            address, value = operands[-2], f"({kind}){self._raw(operands[-1])}"
            merged = {"min": f"*p < {value} ? *p : {value}", "add": f"*p + {value}"}
            merged = next(merged[each] for each in words if each in merged)
            code = f"{kind}* p = {self._memory(words, address, int(kind[1:]) // 8)}, v = *p;"
            return f"{code} *p = {merged};" + (
                self._write(operands[0], kind, "v") if name == "atom" else ""
            )
        if kind.endswith("x2"):  # Each half by itself, through spare registers.
            results, inputs = (
                operands[0].split("|"),
                [f"spare{n}" for n in range(len(operands) - 1)],
            )
            code = ""
            for half in (0, 1):
                for spare, each in zip(inputs, operands[1:], strict=True):
                    code += f"{self._raw(spare)} = {self._raw(each)} >> {16 * half};"
                result = results[half] if name == "setp" else f"half{half}"
                code += self._instruction([*words[:-1], kind[:-2]], [result, *inputs])
            joined = f"{self._raw(results[0])} = {self._raw('half0')} | {self._raw('half1')} << 16;"
            return code + joined * (name != "setp")
        if name == "selp":
            to, a, b, c = map(self._raw, operands)
            return f"{to} = {c} ? {a} : {b};"
        a, b, c, d, *_ = [*(self._read(each, kind, flushes) for each in operands[1:]), *"0000"]
        bits = 0 if kind in (*_FLOATS, "pred") else int(kind[1:])
        if name == "setp":
            test = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(words[1], words[1])
            is_nan = f"({a} != {a} || {b} != {b})"
            value = {"nan": is_nan, "num": f"!{is_nan}"}.get(
                test
            ) or f"{a} {_OPERATORS[test[:2]]} {b}"
            if not bits and test[:2] in _OPERATORS:
                value = f"{is_nan} ? {int(len(test) == 3)} : {value}"
            assert len(operands) == 3, words
            return self._write(operands[0], "pred", value)
        if "wide" in words:
            kind = f"{kind[0]}{2 * bits}"
            c = self._read(operands[3], kind) if name == "mad" else c
        if "hi" in words:
            return self._write(operands[0], kind, f"((__int128){a} * {b} >> {bits}) + {c}")
        if name in ("shl", "shr"):
            b = self._read(operands[2], "u32")
        pair, turn = (
            f"({b} << 32 | {a})",
            f"({c} & 31)" if "wrap" in words else f"({c} > 32 ? 32 : {c})",
        )
        value = {
            "mad": f"{a} * {b} + {c}",
            "fma": f"fmaf({a}, {b}, {c})",
            "neg": f"-{a}",
            "abs": f"{a} < 0 ? -{a} : {a}",
            "not": f"~{a}",
            "min": f"{a} < {b} ? {a} : {b}" if bits else f"fminf({a}, {b})",
            "max": f"{a} > {b} ? {a} : {b}" if bits else f"fmaxf({a}, {b})",
            "shl": f"{b} > 63 ? 0 : {a} << {b}",
            "shr": f"{b} > 63 ? {a} >> 63 >> 1 : {a} >> {b}",
            "shf": f"{pair} << {turn} >> 32" if "l" in words else f"{pair} >> {turn}",
            "bfe": f"field({a}, {b}, {c}, {int(kind[0] == 's')})",
            "bfi": f"{b} & ~(((1ull << {d}) - 1) << {c}) | field({a}, 0, {d}, 0) << {c}",
            "popc": f"__builtin_popcountll({a})",
            "prmt": f"prmt({a}, {b}, {c})",
            "ex2": f"exp2f({a})",
            "lg2": f"log2f({a})",
            "rcp": f"1 / {a}",
        }.get(name) or f"{a} {_OPERATORS[name]} {b}"
        return self._write(operands[0], kind, value, flushes)
