#include "common/channel.h"

#include <arpa/inet.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "common/srun_vars.h"

#define CONNECT_SECONDS 1.5 /* time for one lost SYN */
#define ANSWER_SECONDS 20   /* srun may have to ask a busy controller first */

void channel_find(struct channel *channel, const struct env *env)
{
    const char *host = env->get(env, "SLURM_LAUNCH_NODE_IPADDR");
    struct sockaddr_in *v4 = (struct sockaddr_in *)&channel->address;
    struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)&channel->address;
    int port;

    *channel = (struct channel){0};
    if (handshake_init(&channel->handshake, CHANNEL_PROTOCOL, env->get(env, SRUN_VAR_SECRET)) < 0 ||
        !host || !text_to_int(env->get(env, SRUN_VAR_CHANNEL), 1, 65535, &port))
        return;
    if (inet_pton(AF_INET, host, &v4->sin_addr) == 1) {
        v4->sin_family = AF_INET;
        v4->sin_port = htons(port);
    } else if (inet_pton(AF_INET6, host, &v6->sin6_addr) == 1) {
        v6->sin6_family = AF_INET6;
        v6->sin6_port = htons(port);
    }
}

int channel_send(const struct channel *channel, const struct channel_message *message,
                 char answer[MASTER_TEXT_MAX])
{
    char unwanted[MASTER_TEXT_MAX];
    int fd = socket_connect_address((const struct sockaddr *)&channel->address,
                                    sizeof channel->address, clock_now() + CONNECT_SECONDS);
    double deadline = clock_now() + ANSWER_SECONDS;

    if (fd < 0)
        return fd;
    answer = answer ? answer : unwanted;

    int rc = handshake_send(fd, &channel->handshake, message, sizeof *message, deadline);
    if (rc == 0)
        rc = socket_receive(fd, answer, MASTER_TEXT_MAX, deadline);
    answer[MASTER_TEXT_MAX - 1] = '\0';
    close(fd);
    return rc;
}
