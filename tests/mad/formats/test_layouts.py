import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyverbs
from pyverbs import mad

LAYOUTS = [each for each in vars(mad).values() if isinstance(each, type) and issubclass(each, mad.Layout) and each.SIZE]


def values_of(field):
    if isinstance(field, mad.UInt):
        return st.integers(0, (1 << field.bits) - 1)
    if isinstance(field, mad.Gid) or field.name in ("source", "destination"):
        return st.ip_addresses(network="8000::/1") | st.ip_addresses(v=6).filter(lambda each: int(each) >> 32)
    if isinstance(field, mad.Text):
        return st.text(st.sampled_from('a "\\\n\x1bé\U0001f600'), max_size=field.bits // 32)
    raw = st.binary(min_size=field.bits // 8, max_size=field.bits // 8)
    if isinstance(field, mad.Array):
        step = field.item_bits // 8
        return raw.map(lambda b: tuple(int.from_bytes(b[at : at + step], "big") for at in range(0, len(b), step)))
    return raw


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=10)
@given(data=st.data())
def test_every_format_round_trips(layout, data):
    values = data.draw(st.fixed_dictionaries({name: values_of(field) for name, field in layout.FIELDS.items()}))
    decoded = layout.from_bytes(bytes(layout(**values)))
    assert {name: getattr(decoded, name) for name in values} == values

    raw = data.draw(st.binary(min_size=layout.SIZE, max_size=layout.SIZE))
    value = layout.from_bytes(raw)
    for name, field in layout.FIELDS.items():
        if not isinstance(field, mad.Text):
            setattr(value, name, getattr(value, name))
    assert bytes(value) == raw and pickle.loads(pickle.dumps(value)) == value
    assert repr(value).isprintable() and list(json.loads(json.dumps(value.to_dict()))) == list(layout.FIELDS)


class Reading(mad.Layout, attribute_id=0xFF10, size=8):
    sensor = mad.UInt(3)
    _1 = mad.Reserved(1)
    millikelvin = mad.Hex(20)
    state = mad.Choice(8, mad.PortState)
    name = mad.Text(4)


def test_a_format_of_ones_own():
    reading = Reading(sensor=5, millikelvin=0x12345, state="active", name="é")
    assert bytes(reading) == bytes.fromhex("a12345 04 c3a90000")
    assert repr(reading) == "Reading(sensor=5, millikelvin=0x12345, state=ACTIVE, name='é')"
    assert Reading.component_mask(sensor=1, state=1) == 0b1001
    with pytest.raises(AttributeError):
        reading.senser = 1
    with pytest.raises(ValueError, match="add up to 8 bits, not 16"):
        type(mad.Layout)("Short", (mad.Layout,), {"only": mad.UInt(8)}, size=2)


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"sensor": 8}, "sensor must be between 0 and 7, not 8"),
        ({"sensor": 1.0}, "sensor must be an integer"),
        ({"state": "up"}, "state is one of NO_CHANGE, DOWN"),
        ({"name": "ééé"}, "name holds 4 bytes, not 6"),
        ({"name": 4}, "name must be bytes"),
        ({"colour": 1}, "has no field 'colour'; it has sensor"),
    ],
)
def test_a_bad_value_is_named(fields, error):
    with pytest.raises(pyverbs.PyverbsUserError, match=error):
        Reading(**fields)


@pytest.mark.parametrize(
    ("layout", "bits"),
    [
        (mad.PathRecord, {"dgid": 2, "slid": 5, "num_paths": 12, "p_key": 13, "sl": 15, "rate": 19, "preference": 22}),
        (mad.MCMemberRecord, {"mlid": 3, "p_key": 7, "sl": 12, "join_state": 16, "proxy_join": 17}),
        (mad.ServiceRecord, {"lease": 4, "name": 6, "data8": 7, "data16": 23, "data32": 31, "data64": 35}),
        (mad.NodeRecord, {"node_type": 4, "port_guid": 8, "description": 14}),
        (mad.PortInfoRecord, {"port": 1, "base_lid": 5, "capability_mask": 7, "state": 15, "lmc": 20}),
        (mad.PortInfoRecord, {"max_credit_hint": 50, "capability_mask2": 53, "link_speed_ext_active": 54}),
    ],
)
def test_component_masks_are_those_of_the_specification(layout, bits):
    assert {name: layout.component_mask(**{name: [1]}).bit_length() - 1 for name in bits} == bits


@pytest.mark.parametrize(
    ("width", "speed", "extended", "name", "gbps"),
    [
        (1, 1, 0, "1xSDR", 2.5),
        (4, 2, 0, "8xDDR", 40),
        (8, 4, 0, "12xQDR", 120),
        (2, 4, 1, "4xFDR", 56),
        (2, 4, 2, "4xEDR", 100),
        (16, 4, 4, "2xHDR", 100),
        (2, 4, 8, "4xNDR", 400),
        (3, 0, 0, "?x?", 0),
    ],
)
def test_link_rates(width, speed, extended, name, gbps):
    port = mad.PortInfo(link_width_active=width, link_speed_active=speed, link_speed_ext_active=extended)
    rate = mad.link_rate(port, capability_mask=1 << 14)
    assert (str(rate), rate.gbps) == (name, gbps)
    assert not extended or mad.link_rate(port).speed == "QDR"  # the field means nothing without the capability


@settings(max_examples=200)
@given(
    st.sampled_from([0x01, 0x81, 0x03, 0x03, 0x04, 0x06, 0x07, 0x30, 0x09]),
    st.sampled_from([0x01, 0x81, 0x92]),
    st.sampled_from([0x01, 0x02, 0x11, 0x12, 0x15, 0x20, 0x35]),
    st.binary(max_size=600),
)
def test_anything_with_a_header_decodes(mgmt_class, method, attribute_id, rest):
    start = mad.MadHeader(base_version=1, mgmt_class=mgmt_class, method=method, attribute_id=attribute_id)
    header, attributes, data = mad.decode(bytes(start) + rest)
    assert header.attribute_id == attribute_id and data in rest
    assert {each.ATTRIBUTE_ID for each in attributes} <= {attribute_id}


@pytest.mark.parametrize(
    ("mask2", "byte_56", "older", "rate"),
    [
        (0x1800, 0b0_01_01_001, 0, "4xXDR"),
        (0x1800, 0b0_01_01_001, 8, "4xXDR"),
        (0x1800, 0b0_00_01_001, 8, "4xNDR"),
        (0x0400, 0b0_01_01_001, 8, "4xNDR"),
        (0x1800, 0b0_10_11_011, 8, "4x?"),
    ],
)
def test_xdr_and_what_comes_after(mask2, byte_56, older, rate):
    mask = 3 << 14
    raw = bytearray(bytes(mad.PortInfo(link_width_active=2, link_speed_active=1, link_speed_ext_active=older)))
    raw[56] = byte_56
    outer, end = mad.PortInfo.from_bytes(raw), mad.PortInfo.from_bytes(raw)
    end.capability_mask, end.capability_mask2 = mask, mask2
    assert str(mad.link_rate(end)) == str(mad.link_rate(outer, mask, capability_mask2=mask2)) == rate
    assert mad.link_rate(end).gbps == {"4xXDR": 800, "4xNDR": 400, "4x?": 0}[rate]
    assert mask2 != 0x1800 or str(mad.link_rate(outer, mask)) == rate


def test_the_wide_error_counters_are_decoded_where_there_are_any():
    for counters in mad.PortCountersExtended(xmit_data=1), mad.AdditionalPortCounters(symbol_errors=70000):
        message = mad.Message.build(mad.MgmtClass.PERFORMANCE, mad.Method.GET_RESP, counters)
        assert mad.decode(message.buf.ljust(256, b"\0"))[1] == [counters]


def test_a_field_that_the_sa_cannot_select_by_is_refused():
    with pytest.raises(ValueError, match="link_speed_ext2_active has no bit"):
        mad.PortInfoRecord.component_mask(link_speed_ext2_active=1)
