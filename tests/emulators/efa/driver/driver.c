/* The driver's table. */
#include "../efa.h"

static void destroy(struct object *object)
{
	if (object->kind == PD)
		efa_destroy_pd();
	else if (object->kind == AH)
		efa_destroy_ah((struct efa_ah *)object);
	else if (object->kind == CQ)
		efa_destroy_cq((struct efa_cq *)object);
	else if (object->kind == QP)
		efa_destroy_qp((struct efa_qp *)object);
}

const struct driver driver = {
	.name = "efa_0",
	.node_type = "7: unspecified",
	.modalias = "pci:v00001D0Fd0000EFA1sv00001D0Fsd0000EFA1bc02sc00i00",
	.abi_version = EFA_UVERBS_ABI_VERSION,
	.guid = 0x0c5a11fffe00efa0,
	.comp_vectors = 4,
	.own_fabric = true,
	.unknown_qp_attributes = ~(IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_SQ_PSN |
				   IBV_QP_CAP | IBV_QP_RNR_RETRY),
	.object_sizes = {
		[PD] = sizeof(struct efa_pd), [AH] = sizeof(struct efa_ah), [CQ] = sizeof(struct efa_cq),
		[QP] = sizeof(struct efa_qp),
	},
	.power_on = adapter_power_on,
	.run = adapter_run,
	.alloc_context = efa_alloc_context,
	.query_device = efa_query_device,
	.query_port = efa_query_port,
	.mmap = efa_mmap,
	.destroy = destroy,
	.alloc_pd = efa_alloc_pd,
	.create_ah = efa_create_ah,
	.reg_mr = efa_reg_mr,
	.query_mr = efa_query_mr,
	.create_cq = efa_create_cq,
	.create_qp = efa_create_qp,
	.modify_qp = efa_modify_qp,
	.query_qp = efa_query_qp,
};
