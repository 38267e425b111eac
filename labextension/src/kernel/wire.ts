import { Kernel, KernelMessage } from '@jupyterlab/services';

export type Content = Record<string, unknown>;

/**
 * Messages to one life of a kernel, on its main shell or on a subshell of our own.
 *
 * JupyterLab's comms and subshells wait for a kernel_info reply from the main shell, which does not come
 * after a page reload until the running cell has ended. They are also off for the second of two notebooks
 * that share a kernel.
 */
export class Wire {
  private _subshell: Promise<string | null> | null = null;
  private _subshellId: string | null = null;

  constructor(private readonly _kernel: Kernel.IKernelConnection) {}

  /** A shell that answers during a cell, or null if the kernel has none. */
  subshell(): Promise<string | null> {
    return (this._subshell ??= this._createSubshell());
  }

  ask(type: string, content: Content, subshell: string | null = null): Promise<Content> {
    return this._replyTo(this._submit('shell', type, content, subshell));
  }

  tell(type: string, content: Content, subshell: string | null = null): void {
    forget(this._submit('shell', type, content, subshell));
  }

  deleteSubshell(): void {
    if (this._subshellId) {
      forget(this._submit('control', 'delete_subshell_request', { subshell_id: this._subshellId }));
    }
    this._subshell = this._subshellId = null;
  }

  private async _createSubshell(): Promise<string | null> {
    const info = await this._replyTo(this._submit('control', 'kernel_info_request', {}));
    if (Array.isArray(info.supported_features) && info.supported_features.includes('kernel subshells')) {
      const reply = await this._replyTo(this._submit('control', 'create_subshell_request', {}));
      this._subshellId = typeof reply.subshell_id === 'string' ? reply.subshell_id : null;
    }
    return this._subshellId;
  }

  /** Rejects if the kernel restarts first. */
  private _replyTo(future: Future): Promise<Content> {
    return new Promise((resolve, reject) => {
      future.onReply = (reply: KernelMessage.IMessage) => resolve(reply.content as Content);
      future.done.catch(reject);
    });
  }

  private _submit(
    channel: 'shell' | 'control',
    type: string,
    content: Content,
    subshell?: string | null,
  ): Future {
    // The library has one overload for each type of message, and none for a type held in a variable.
    const create = KernelMessage.createMessage as (options: object) => KernelMessage.IMessage;
    const { clientId: session, username } = this._kernel;
    const message = create({ channel, msgType: type, content, session, username, subshellId: subshell });
    const expectsReply = type.endsWith('_request');
    return channel === 'shell'
      ? this._kernel.sendShellMessage(message as KernelMessage.IShellMessage, expectsReply)
      : this._kernel.sendControlMessage(message as KernelMessage.IControlMessage, expectsReply);
  }
}

type Future = Kernel.IShellFuture | Kernel.IControlFuture;

function forget(future: Future): void {
  future.done.catch(() => undefined);
}
