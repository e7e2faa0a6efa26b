"""A ping-pong over RC in the shape of a C program, against another copy of itself or against ibv_rc_pingpong.

python rdmav_pingpong.py -d DEVICE [-g GID_INDEX]          # the server
python rdmav_pingpong.py -d DEVICE [-g GID_INDEX] HOST     # the client
"""

import argparse
import random
import socket
import sys

from pyverbs import rdmav as r

RECV_ID, SEND_ID = 1, 2
DEPTH = 16
PATIENCE = 60.0


class PingPong:
    def __init__(self, device: str, port: int, gid_index: int | None, size: int) -> None:
        self.port, self.gid_index = port, gid_index
        self.context = r.rdmav_open_device(device)
        self.channel = r.rdmav_create_comp_channel(self.context)
        self.pd = r.rdmav_alloc_pd(self.context)
        self.mr = r.rdmav_reg_mr(self.pd, bytearray(size), size, r.RDMAV_ACCESS_LOCAL_WRITE)
        self.cq = r.rdmav_create_cq(self.context, DEPTH + 1, None, self.channel, 0)

        init = r.rdmav_qp_init_attr.zeroed(send_cq=self.cq, recv_cq=self.cq, qp_type=r.RDMAV_QPT_RC)
        init.cap.max_send_wr = 1
        init.cap.max_recv_wr = DEPTH
        init.cap.max_send_sge = 1
        init.cap.max_recv_sge = 1
        self.qp = r.rdmav_create_qp(self.pd, init)

        attr = r.rdmav_qp_attr.zeroed(qp_state=r.RDMAV_QPS_INIT, port_num=port)
        mask = r.RDMAV_QP_STATE | r.RDMAV_QP_PKEY_INDEX | r.RDMAV_QP_PORT | r.RDMAV_QP_ACCESS_FLAGS
        r.rdmav_modify_qp(self.qp, attr, mask)
        self.psn = random.getrandbits(24)
        self.sge = r.rdmav_sge(addr=self.mr.addr, length=size, lkey=self.mr.lkey)
        for _ in range(DEPTH):
            self.post_recv()
        r.rdmav_req_notify_cq(self.cq, False)

    def address(self) -> bytes:
        """What ibv_rc_pingpong tells its peer over TCP."""
        lid = r.rdmav_query_port(self.context, self.port).lid
        gid = r.rdmav_gid() if self.gid_index is None else r.rdmav_query_gid(self.context, self.port, self.gid_index)
        return f"{lid:04x}:{self.qp.qp_num:06x}:{self.psn:06x}:{gid.raw.hex()}\0".encode()

    def connect(self, address: bytes) -> None:
        lid, qp_num, psn, raw = address.rstrip(b"\0").decode().split(":")
        attr = r.rdmav_qp_attr.zeroed(qp_state=r.RDMAV_QPS_RTR, path_mtu=r.RDMAV_MTU_1024)
        attr.dest_qp_num = int(qp_num, 16)
        attr.rq_psn = int(psn, 16)
        attr.max_dest_rd_atomic = 1
        attr.min_rnr_timer = 12
        attr.ah_attr.dlid = int(lid, 16)
        attr.ah_attr.port_num = self.port
        if self.gid_index is not None:
            attr.ah_attr.is_global = 1
            attr.ah_attr.grh.dgid = r.rdmav_gid(bytes.fromhex(raw))
            attr.ah_attr.grh.sgid_index = self.gid_index
            attr.ah_attr.grh.hop_limit = 1
        mask = r.RDMAV_QP_STATE | r.RDMAV_QP_AV | r.RDMAV_QP_PATH_MTU | r.RDMAV_QP_DEST_QPN | r.RDMAV_QP_RQ_PSN
        r.rdmav_modify_qp(self.qp, attr, mask | r.RDMAV_QP_MAX_DEST_RD_ATOMIC | r.RDMAV_QP_MIN_RNR_TIMER)

        attr.qp_state = r.RDMAV_QPS_RTS
        attr.timeout = 18
        attr.retry_cnt = 6
        attr.rnr_retry = 7
        attr.sq_psn = self.psn
        attr.max_rd_atomic = 1
        mask = r.RDMAV_QP_STATE | r.RDMAV_QP_TIMEOUT | r.RDMAV_QP_RETRY_CNT | r.RDMAV_QP_RNR_RETRY
        r.rdmav_modify_qp(self.qp, attr, mask | r.RDMAV_QP_SQ_PSN | r.RDMAV_QP_MAX_QP_RD_ATOMIC)

    def post_recv(self) -> None:
        r.rdmav_post_recv(self.qp, r.rdmav_recv_wr(wr_id=RECV_ID, sg_list=self.sge, num_sge=1))

    def post_send(self) -> None:
        wr = r.rdmav_send_wr.zeroed(wr_id=SEND_ID, sg_list=self.sge, num_sge=1)
        wr.opcode = r.RDMAV_WR_SEND
        wr.send_flags = r.RDMAV_SEND_SIGNALED
        r.rdmav_post_send(self.qp, wr)

    def run(self, rounds: int, *, first: bool) -> None:
        sent = received = 0
        pending = {RECV_ID}
        if first:
            self.post_send()
            pending.add(SEND_ID)
        while sent < rounds or received < rounds:
            cq = r.rdmav_get_cq_event(self.channel, timeout=PATIENCE)
            r.rdmav_ack_cq_events(cq, 1)
            r.rdmav_req_notify_cq(cq, False)
            for wc in r.rdmav_poll_cq(cq, DEPTH + 1)[1]:
                if wc.status != r.RDMAV_WC_SUCCESS:
                    sys.exit(f"request {wc.wr_id} failed: {r.rdmav_wc_status_str(wc.status)}")
                if wc.wr_id == RECV_ID:
                    received += 1
                    self.post_recv()
                else:
                    sent += 1
                pending.discard(wc.wr_id)
                if not pending and sent < rounds:
                    self.post_send()
                    pending = {RECV_ID, SEND_ID}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("host", nargs="?", help="the server's address; leave it out to be the server")
    parser.add_argument("-d", "--device", required=True)
    parser.add_argument("-i", "--ib-port", type=int, default=1)
    parser.add_argument("-g", "--gid-index", type=int, help="RoCE needs one; see `pyverbs devinfo`")
    parser.add_argument("-b", "--bind", default="", help="the server's own address (default: every one)")
    parser.add_argument("-p", "--port", type=int, default=18515, help="the TCP port at which the two meet")
    parser.add_argument("-s", "--size", type=int, default=4096)
    parser.add_argument("-n", "--rounds", type=int, default=1000)
    options = parser.parse_args()

    game = PingPong(options.device, options.ib_port, options.gid_index, options.size)
    ours = game.address()
    if options.host:
        with socket.create_connection((options.host, options.port), PATIENCE) as tcp:
            tcp.sendall(ours)
            game.connect(tcp.makefile("rb").read(len(ours)))
            tcp.sendall(b"done\0")
    else:
        with socket.create_server((options.bind, options.port)) as listener:
            print(f"listening at port {listener.getsockname()[1]}", flush=True)
            with listener.accept()[0] as tcp, tcp.makefile("rb") as lines:
                game.connect(lines.read(len(ours)))
                tcp.sendall(ours)
                lines.read(len(b"done\0"))
    game.run(options.rounds, first=bool(options.host))
    r.rdmav_close_device(game.context)
    print(f"{options.rounds} round trips of {options.size} bytes")


if __name__ == "__main__":
    main()
