"""The hooks, seen through ctypes alone: a fault here is not the binding's."""

LIBRARY = """
    import ctypes, errno
    from ctypes import POINTER, byref, c_void_p
    verbs = ctypes.CDLL("libibverbs.so.1", use_errno=True)
    verbs.ibv_get_device_list.restype = POINTER(c_void_p)
    verbs.ibv_open_device.restype = c_void_p
    context = c_void_p(verbs.ibv_open_device(c_void_p(verbs.ibv_get_device_list(None)[0])))
"""


def test_calls_are_counted_with_and_without_the_gil(run_on_null):
    program = """
        null.forget_calls()
        for library in (verbs, verbs, ctypes.PyDLL("libibverbs.so.1")):
            library.ibv_get_device_list(None)
        print(null.calls())
    """
    assert run_on_null(LIBRARY, program) == "{'ibv_get_device_list': Calls(total=3, with_gil=1)}\n"


def test_a_verb_fails_when_and_as_told(run_on_null):
    program = """
        null.fail("ibv_get_device_list", errno.ENOSYS, after=1, times=2)
        for _ in range(4):
            print("ok" if verbs.ibv_get_device_list(None) else errno.errorcode[ctypes.get_errno()])
    """
    assert run_on_null(LIBRARY, program).split() == ["ok", "ENOSYS", "ENOSYS", "ok"]


def test_a_misspelt_verb_is_refused(run_python, null_env):
    program = """
        from tests.support.null_device.hooks import NullDevice
        NullDevice().fail("ibv_post_send", 1)
    """
    assert "has no verb 'ibv_post_send'" in run_python(program, env=null_env).stderr


def test_the_gid_table_changes_under_an_open_context(run_on_null):
    program = """
        from ipaddress import IPv6Address
        gid = ctypes.create_string_buffer(16)
        for table in ({0: ("fe80::1", "v1"), 2: ("2001:db8::1", "v2")}, {1: ("2001:db8::2", "v2")}):
            null.set_gids(table)
            for index in range(3):
                assert verbs.ibv_query_gid(context, 1, index, gid) == 0
                print(IPv6Address(gid.raw))
    """
    gids = run_on_null(LIBRARY, program).split()
    assert gids == ["fe80::1", "::", "2001:db8::1", "::", "2001:db8::2", "::"]
