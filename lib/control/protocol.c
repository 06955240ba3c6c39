#include "control/protocol.h"

#include <limits.h>
#include <signal.h>

void event_codec(struct message *message, struct event *event)
{
    message->is_broken |= event->type > EVENT_WARNING;
    message_int(message, &event->rank, 0, INT_MAX);
    message_int(message, &event->value, 0, event->type == EVENT_SIGNALLED ? NSIG - 1 : INT_MAX);
    message_text(message, event->node, sizeof event->node);
    if (event->type == EVENT_EXITED || event->type == EVENT_LOST || event->type == EVENT_WARNING)
        rank_exit_codec(message, &event->exit);
}

void order_codec(struct message *message, struct order *order)
{
    message->is_broken |= order->type > ORDER_FINISH;
    message_int(message, &order->rank, ALL_RANKS, INT_MAX);
    if (order->type == ORDER_FINISH) {
        message_int(message, &order->carrier, -1, INT_MAX);
        verdict_codec(message, order->verdict);
    }
}

bool signal_asks_to_end(int signal)
{
    return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
}

bool signal_explains(int signal, int status)
{
    return signal_asks_to_end(signal) || exit_code_of_status(status) == 128 + signal;
}
