"""Devices, their queries and their events."""

import os as _os

import pyverbs as _v
from pyverbs._support.checks import instance as _checked

rdmav_get_device_list = _v.get_device_list
rdmav_close_device = _v.Context.close
rdmav_query_device = _v.Context.query_device
rdmav_query_device_ex = _v.Context.query_device_ex
rdmav_query_port = _v.Context.query_port
rdmav_query_gid = _v.Context.query_gid
rdmav_query_gid_ex = _v.Context.query_gid_ex
rdmav_query_gid_table = _v.Context.query_gid_table
rdmav_query_pkey = _v.Context.query_pkey
rdmav_get_pkey_index = _v.Context.get_pkey_index
rdmav_query_rt_values_ex = _v.Context.query_rt_values_ex
rdmav_get_async_event = _v.Context.get_async_event
rdmav_ack_async_event = _v.AsyncEvent.ack
rdmav_fork_init = _v.fork_init
rdmav_is_fork_initialized = _v.is_fork_initialized


def rdmav_free_device_list(devices: list[_v.Device]) -> None:
    """Does nothing: the list is an ordinary one."""


def rdmav_get_device_name(device: _v.Device) -> str:
    """Returns the name as a str, where `device.name` is bytes."""
    return _os.fsdecode(_checked(device, _v.Device, "device").name)


def rdmav_get_device_guid(device: _v.Device) -> int:
    """Returns the GUID as a plain number."""
    return _checked(device, _v.Device, "device").guid


def rdmav_get_device_index(device: _v.Device) -> int:
    """Returns the kernel's number for the device, or -1 if the library or the kernel cannot say."""
    return _checked(device, _v.Device, "device").index


def rdmav_open_device(device: _v.Device | str) -> _v.Context:
    """Opens a device of the list, or the one with this name."""
    return _v.Context(name=device if isinstance(device, str) else rdmav_get_device_name(device))


def rdmav_import_device(cmd_fd: int) -> _v.Context:
    """Opens a context that shares another's objects. It takes over `cmd_fd`, a duplicate of that one's."""
    return _v.Context(cmd_fd=cmd_fd)
