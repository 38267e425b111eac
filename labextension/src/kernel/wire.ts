import { Kernel, KernelMessage } from '@jupyterlab/services';

export type Content = Record<string, unknown>;
/** The shell's messages wait behind the queued cells. Those on `control` are read at once. */
export type Channel = 'shell' | 'control';

/**
 * Plain messages to a kernel.
 *
 * JupyterLab's own comms wait for a kernel_info reply from the shell, which does not come after a page
 * reload until the running cell has ended. They are also off for the second of two notebooks that share a
 * kernel.
 */
export class Wire {
  constructor(private readonly _kernel: Kernel.IKernelConnection) {}

  /** Rejects if the kernel restarts first. */
  ask(type: string, content: Content, channel: Channel = 'shell'): Promise<Content> {
    const future = this._submit(channel, type, content);
    return new Promise((resolve, reject) => {
      future.onReply = (reply: KernelMessage.IMessage) => resolve(reply.content as Content);
      future.done.catch(reject);
    });
  }

  /** Resolves once the kernel has read it, and never if the kernel restarts first. */
  tell(type: string, content: Content, channel: Channel = 'shell'): Promise<unknown> {
    const future = this._submit(channel, type, content);
    return new Promise(resolve => void future.done.then(resolve, () => undefined));
  }

  private _submit(
    channel: Channel,
    type: string,
    content: Content,
  ): Kernel.IShellFuture | Kernel.IControlFuture {
    // The library has one overload for each type of message, and none for a type held in a variable.
    const create = KernelMessage.createMessage as (options: object) => KernelMessage.IMessage;
    const { clientId: session, username } = this._kernel;
    const message = create({ channel, msgType: type, content, session, username });
    const expectsReply = type.endsWith('_request');
    return channel === 'shell'
      ? this._kernel.sendShellMessage(message as KernelMessage.IShellMessage, expectsReply)
      : this._kernel.sendControlMessage(message as KernelMessage.IControlMessage, expectsReply);
  }
}
