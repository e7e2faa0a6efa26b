"""Reads the output of `ibv_devinfo -v`, and compares it with that of `pyverbs devinfo --json`."""

import ipaddress
import re

RENAMED = {
    "completion timestamp_mask": "completion_timestamp_mask",
    "raw packet caps": "raw_packet_caps",
    "cq moderation caps": "cq_moderation_caps",
    "maximum available device memory": "max_dm_size",
}
ZERO_FIELDS = {
    "completion_timestamp_mask not supported": ("completion_timestamp_mask",),
    "core clock not supported": ("hca_core_clock",),
    "tag matching not supported": ("tm_caps", "max_num_tags"),
}
RENAMED_FLAGS = {
    "C-VLAN stripping offload": "CVLAN_STRIPPING",
    "Scatter FCS offload": "SCATTER_FCS",
    "IP csum offload": "IP_CSUM",
    "Delay drop": "DELAY_DROP",
    "SUPPORT_SRQ": "SUPPORT_SRQ_RECV",
}


def parse(output):
    """{path: (text, lines below it)} for one device. Every line ends up in it, so none can be overlooked."""
    fields, section, path = {}, (), None
    for line in filter(str.strip, output.splitlines()):
        depth, content = len(line) - len(line.lstrip("\t")), line.strip()
        if content in ZERO_FIELDS:
            fields[ZERO_FIELDS[content]] = ("0", [])
            continue
        if depth >= 5:
            fields[path][1].append(content)
            continue
        key, _, text = (part.strip() for part in content.partition(":"))
        key = RENAMED.get(key, key)
        if key == "port":
            section = ("ports", int(text))
        elif key == "max_rndv_hdr_size":  # the tag-matching fields have no heading
            section = ("tm_caps",)
        elif depth <= 1 and not (section == ("tm_caps",) and key in ("max_num_tags", "max_ops", "max_sge", "flags")):
            section = ()
        path = (*section, key)
        if not text and key in ("tso_caps", "rss_caps", "packet_pacing_caps", "cq_moderation_caps"):
            section = path
        else:
            assert path not in fields, line
            fields[path] = (text, [])
    return fields


def _find(ours, path):
    for step in path:
        if isinstance(step, int):
            ours = {port["port"]: port for port in ours}[step]
        elif gid := re.fullmatch(r"GID\[\s*(\d+)\]", step):
            ours = {entry["index"]: entry for entry in ours["gids"]}[int(gid[1])]
        else:
            ours = ours[step]
    return ours


def _flags_agree(ours, text, lines):
    if text and int(text, 0) != ours["value"]:
        return False
    if lines == ["NO SUPPORT"] or not (text or lines):
        return ours["value"] == 0
    for line in lines:
        if line.startswith("Unknown flags: "):
            unknown = int(line.split()[-1], 0)
            if ours["value"] & unknown != unknown:
                return False
        elif not {RENAMED_FLAGS.get(line, line), line.removeprefix("SUPPORT_")} & set(ours["names"]):
            return False
    return True


def _agrees(ours, text, lines):
    if isinstance(ours, str):
        return ours == text
    if isinstance(ours, int):
        return ours == int(re.match(r"0x[0-9a-fA-F]+|\d+", text)[0], 0)
    if "names" in ours:
        return _flags_agree(ours, text, lines)
    if "gid" in ours:
        address, _, gid_type = text.partition(", ")
        return ipaddress.ip_address(address) == ipaddress.ip_address(ours["gid"]) and ours["type"] == (gid_type or "IB")
    if text.startswith("invalid"):
        return text.endswith(f"({ours['value']})")
    return text in (ours["name"], f"{ours['name']} ({ours['value']})")


def differences(theirs, ours):
    """A line for each field of `parse()` that our device lacks, or has with another value."""
    found = []
    for path, (text, lines) in theirs.items():
        try:
            value = _find(ours, path)
        except KeyError:
            found.append(f"{path} is missing")
            continue
        if value is None or not _agrees(value, text, lines):
            found.append(f"{path} is {value!r}, not {text!r} {lines}")
    return found
