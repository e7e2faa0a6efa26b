/* A channel's queue of events. Its file is readable while the queue holds any. */
#include "cm.h"

static void update_readability(struct channel *channel)
{
	file_drain(&channel->file, &(const void *){ NULL });
	if (!list_is_empty(&channel->events))
		file_post(&channel->file, "", 1);
}

struct event *event_new(struct id *id, enum cm_event_type type, int status)
{
	struct event *event = allocate(sizeof(*event));

	event->id = id;
	event->response = (struct rdma_ucm_event_resp){
		.uid = id->user_handle, .id = id->number, .event = type, .status = status
	};
	return event;
}

void event_post(struct event *event)
{
	struct channel *channel = event->id->channel;

	if (!event->id->user_handle) {
		free(event);
		return;
	}
	list_add(&channel->events, &event->link);
	file_post(&channel->file, "", 1);
}

/* Drops the unread events of an id, or of one of its groups. Requests that nobody has seen are turned down. */
void events_withdraw(struct id *id, const struct group *group)
{
	struct list withdrawn = LIST_OF_NONE(withdrawn);

	FOR_EACH(struct event, event, &id->channel->events, link) {
		if (event->id == id && (!group || event->group == group)) {
			list_remove(&event->link);
			list_add(&withdrawn, &event->link);
		} else if (event->requester == id) {
			event->requester = NULL;	/* the channel is closing, and came to this id first */
		}
	}
	if (!list_is_empty(&withdrawn))
		update_readability(id->channel);
	FOR_EACH(struct event, event, &withdrawn, link) {
		if (event->requester)
			id_destroy(event->requester);
		free(event);
	}
}

void events_move(struct id *id, struct channel *to)
{
	struct channel *from = id->channel;

	if (from == to)
		return;
	FOR_EACH(struct event, event, &from->events, link) {
		if (event->id != id)
			continue;
		list_remove(&event->link);
		list_add(&to->events, &event->link);
		if (event->requester) {
			event->requester->channel = to;
			list_remove(&event->requester->link);
			list_add(&to->ids, &event->requester->link);
		}
	}
	update_readability(from);
	update_readability(to);
}

int cm_get_event(struct cm_command *command)
{
	struct channel *channel = command->channel;

	if (list_is_empty(&channel->events)) {
		command->call->reply.kind = REPLY_WAIT;
		return RESTART;
	}
	struct event *event = OWNER(channel->events.next, struct event, link);
	list_remove(&event->link);
	update_readability(channel);
	event->id->events_read++;
	if (event->group)
		event->group->events_read++;
	if (event->response.event == CM_CONNECT_REQUEST)
		event->id->backlog++;
	memcpy(command->out, &event->response, sizeof(event->response));
	free(event);
	return 0;
}
